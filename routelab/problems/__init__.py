"""A folder for each problem. `definition.py` has its instances and its checker, and needs no torch.

`rules.py` has its moves, as tensor code.
"""

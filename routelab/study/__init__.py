"""A study's plan, its run keys, its folder and one trial from start to finish."""

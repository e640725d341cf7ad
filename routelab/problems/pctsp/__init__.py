"""The prize-collecting TSP, and its stochastic form, whose real prizes are seen on arrival."""

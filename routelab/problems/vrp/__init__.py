"""The CVRP with open routes, backhauls, length limits and time windows, as in RouteFinder (Berto et al.)."""

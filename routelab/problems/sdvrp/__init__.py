"""The CVRP with split deliveries."""

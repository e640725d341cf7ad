"""Instance types, generators and file formats."""

"""The adapter for Lightning's Trainer and Fabric, under both package names."""

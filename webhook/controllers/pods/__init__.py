"""What the leader knows of running pods, and what follows from that for each resource."""

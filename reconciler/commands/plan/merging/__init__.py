"""What the cluster would hold of one object, once its manifest is applied."""

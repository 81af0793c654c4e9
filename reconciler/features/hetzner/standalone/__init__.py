"""In place of Karpenter: we launch, drain and replace the nodes of fixed-size pools."""

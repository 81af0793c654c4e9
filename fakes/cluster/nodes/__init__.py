"""Real nodes: containerd and a kubelet for each, in namespaces with no route out."""

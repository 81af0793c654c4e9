"""Publishes the class that each node has now, for the admission policy, which cannot read a Node.

The parameter is a ServiceAccount that no pod uses, with the classes in its annotations. A ConfigMap
would be the natural kind. But kube-apiserver stops following ConfigMaps for good once no policy
takes one, and judges every later policy by their old contents. ServiceAccounts it always follows,
to check tokens. A custom resource would be followed too, but while its CRD is missing or new the
policy would refuse every pod.
"""

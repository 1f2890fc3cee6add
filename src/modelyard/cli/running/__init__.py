"""Commands that run a gateway, a cluster or the operator, and back them up."""

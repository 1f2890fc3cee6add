"""The operator, which runs a gateway for each SemanticRouter."""

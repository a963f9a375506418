"""Evidence to explanations. Pure, so that old runs gain from new rules."""

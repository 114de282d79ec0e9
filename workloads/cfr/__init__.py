"""Self-play in two-player zero-sum games, by counterfactual regret minimisation."""

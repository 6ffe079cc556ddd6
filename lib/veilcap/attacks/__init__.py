"""Adversarial perturbations that steer a captioner: goals, optimisers and channels."""

"""The learner behind `zpdrl train`: a client of the registry like any other.

Nothing is imported here, so that `settings` and `runs` can be used without loading torch.
"""

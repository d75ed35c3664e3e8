"""A request's way through the scheduler: admit, dispatch, finish."""

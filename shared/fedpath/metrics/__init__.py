"""A model's figures on a cohort, with intervals and tests from resampling patients.

A statistic takes a matrix of weights, one row per resample and one column per case, so that
thousands of resamples are a few array operations.
"""

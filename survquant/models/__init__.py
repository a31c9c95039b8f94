"""The model classes: each validates its options, calls an estimator and emits its warnings."""

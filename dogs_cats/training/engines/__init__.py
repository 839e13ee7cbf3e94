"""What takes gradient steps: the native engine, and the Estimator."""

"""What holds each refused row back: `Explainer.reasons`."""

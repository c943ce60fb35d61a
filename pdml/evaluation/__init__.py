"""What a trained model scores on the test set."""

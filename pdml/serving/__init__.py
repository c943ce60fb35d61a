"""Using a trained model: embedding, answering, explaining and exporting."""

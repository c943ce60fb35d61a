"""Using a trained model: embedding, searching, explaining and exporting."""

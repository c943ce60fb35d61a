"""A trained model in use: embedding, answering, explaining and exporting."""

"""Galleries: embedded images on disk, and the answers that they give."""

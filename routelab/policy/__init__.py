"""The attention policy: embeddings, encoder, query terms and decoder."""

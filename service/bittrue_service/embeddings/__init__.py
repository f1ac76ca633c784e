"""Text in, vectors out: the OpenAI embeddings API."""

"""List requests: id resolution, filtering, retrieval, re-ranking and result tables."""

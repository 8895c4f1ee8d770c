"""Bedrock, Vertex AI and Azure. They speak the usual protocols, at their own URLs and with their own logins."""

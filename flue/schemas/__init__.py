"""Python types and JSON Schemas, and JSON values checked against them."""

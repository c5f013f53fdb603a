"""The types of HTTP replies, which the server declares and the client parses.

The client imports this package, so it must import no dependency other than Pydantic.
"""

"""The HTTP API and the web page. They call the facade and hold no logic of their own."""

"""Print the OpenAPI document as JSON: `python -m tools.print_openapi`."""

import json

from tools.generate_reference import load_openapi_schema

if __name__ == "__main__":
    print(json.dumps(load_openapi_schema()))

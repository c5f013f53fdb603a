"""Limits on the size and rate of HTTP requests."""

from kithrec.online import option_fields, parser
from kithrec.recommender import cursor
from kithrec.recommender.rules import schema

MAX_BODY_BYTES = 4_000_000
MAX_ROOM_BODY_BYTES = 8000
MAX_BODY_SECONDS = 20
MAX_SHELVES = 20
MAX_N, MAX_OFFSET = option_fields.MAX_N, option_fields.MAX_OFFSET
MAX_MEMBERS, MAX_CANDIDATES = option_fields.MAX_MEMBERS, option_fields.MAX_CANDIDATES
MAX_INLINE_INTERACTIONS = option_fields.MAX_INLINE_INTERACTIONS
#: The member count times `n`, which is the size of the response.
MAX_MEMBER_RANKS = 100_000
#: The member count times the candidate count.
MAX_SCORE_CELLS = 50_000_000
MAX_FILTERS = option_fields.MAX_FILTERS
MAX_RULES, MAX_TEXT_LENGTH = schema.MAX_RULES, schema.MAX_TEXT_LENGTH
MAX_CURSOR_ENTRIES, MAX_CURSOR_LENGTH = cursor.MAX_CURSOR_ENTRIES, cursor.MAX_CURSOR_LENGTH
#: The length of the queue of large requests, beyond which the status is 429.
MAX_PENDING_LARGE_REQUESTS = 16
#: For a write: the row count, the length of an item's attribute value, and the item column count.
MAX_ROWS, MAX_ATTRIBUTE_LENGTH, MAX_COLUMNS = parser.MAX_ROWS, parser.MAX_CELL, parser.MAX_COLUMNS
MAX_PENDING_WRITES = 256
#: For a room: the length of a name, and the number of a guest's liked items.
MAX_NAME_LENGTH, MAX_GUEST_LIKES = 60, 20
#: For a room key: the sustained rates of reads and of writes, and the token bucket's capacity.
ROOM_READS_PER_SECOND, ROOM_WRITES_PER_SECOND, ROOM_BURST = 10, 2, 30

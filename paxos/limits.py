"""Every limit that a user can meet. docs/limits.md says what happens past each."""

KIB = 1024
MIB = 1024 * KIB

MAX_KEY_BYTES = 1024
MAX_VALUE_BYTES = 8 * MIB

# Frames
MAX_HELLO_BYTES = 64 * KIB
MAX_REQUEST_BYTES = 9 * MIB  # one command or query
MAX_FRAME_BYTES = MAX_REQUEST_BYTES + KIB  # from a client, and so one entry in the log
MAX_REPLY_BYTES = 32 * MIB
MAX_FRAME_REQUESTS = 1024
MAX_FRAME_ITEMS = 250_000  # array elements and map entries; a stored value counts as one
HANDSHAKE_S = 5.0
STALLED_CLIENT_S = 30.0
VANISHED_S = 30  # with no sign of life from the machine at the other end

# What one node takes on for its clients
MAX_CONNECTIONS = 2000
MAX_CONNECTION_REQUESTS = 4096
MAX_CONNECTION_BACKLOG_BYTES = 256 * KIB
MAX_NODE_REQUESTS = 4096  # every node may have to apply them all in one turn of its loop
MAX_NODE_REQUEST_BYTES = 32 * MIB
MAX_NODE_BUFFER_BYTES = 128 * MIB
MAX_POLLS = 50_000
MAX_POLL_BYTES = 16 * MIB
MAX_SLOT_WEIGHT = 4000  # of bulk commands; see StateMachine.weight
LONG_POLL_S = 5.0

# Open files. Connections share what is left.
MIN_FREE_FILES = 64
RESERVED_FILES = 384  # for the node's own files and its peers
MAX_ACCEPTS = 16  # new connections to one port in one turn of the loop

# Selectors
MAX_SELECTOR_LENGTH = 4096
MAX_SELECTOR_TERMS = 128  # requirements, and the values in their sets

# Between nodes
MAX_VOTERS = 9  # full replicas and witnesses
MAX_MEMBERS = 32
MAX_PEER_FRAME_BYTES = 64 * MIB
PEER_BUSY_BYTES = 4 * MIB  # unsent to one peer: past this, bulk senders hold back
MAX_PEER_BACKLOG_BYTES = 64 * MIB  # past this, the link is dropped
MAX_STRANGERS = 64  # connected nodes that are not members
MAX_HANDSHAKES = 2000  # connections that have not yet sent their first frame
MAX_NAME_CHARS = 63
MAX_SET_ASIDE = 3  # damaged-N folders

# Host names, in a node or a client
MAX_HOST_NAMES = 256  # whose addresses one process remembers or is looking up
MAX_HOST_ADDRESSES = 64  # of one name

# The command line
MAX_INPUT_BYTES = 64 * MIB  # of one value, before it is parsed: JSON is wordier than msgpack
MAX_IMPORT_LINE_BYTES = 512 * MIB  # etcd prints all its keys on one line

# Records of each client's writes
CLIENT_IDLE_S = 3600.0
# A client that leaves more unacknowledged must register again. Its record must fit in a reply.
MAX_KEPT_RESULTS = 1 << 19
MAX_KEPT_RESULT_BYTES = 16 * MIB  # of those that are not plain numbers
MAX_ERROR_LENGTH = 1000

# Documents
MAX_ENCODED_BYTES = MAX_VALUE_BYTES + 5  # msgpack's header on text or bytes of the largest size
MAX_LABELS = 32
MAX_LABEL_LENGTH = 128  # characters, for a name and for a value
MAX_LABEL_BYTES = 2 * KIB  # all of a document's names and values, which each version repeats
MAX_BULK_ITEMS = 1000  # changes or conditions in a transaction, keys in a read, records appended
DEFAULT_HISTORY_VERSIONS = 100_000
DEFAULT_HISTORY_BYTES = 256 * MIB
DEFAULT_HISTORY_S = 3600.0
MAX_KEY_TTL_S = 315_360_000.0  # ten years
MAX_TXN_ITEMS = 2000  # compares and steps
MAX_TXN_DEPTH = 32
MAX_TXN_COMPARED_KEYS = 4000
MAX_TXN_COMPARED_BYTES = 16 * MIB  # of stored values that one txn compares or saves again
MAX_SWEEPS = 256  # large deletions that are still being cleared
MAX_SWEEPS_REMEMBERED = 10_000
TRIM_STEP_VERSIONS = 2000  # versions or log records dropped in one go

# One page of a listing, history, watch or log. The item that crosses the line is its last.
PAGE_ITEMS = 1000
PAGE_BYTES = 1 * MIB

# Sessions and locks
MIN_TTL_S = 0.1
MAX_TTL_S = 86_400.0
MAX_GRANT_TTL_S = 9_000_000_000.0  # as in etcd
MAX_SESSION_LOCKS = 256
MAX_PERMITS = 100_000
MAX_CLAIMED = 1000  # jobs of one queue in progress
MAX_LOCK_VALUE_BYTES = 4 * KIB

# The volume of a data folder. Each is less on a small one.
DISK_MARGIN_BYTES = 256 * MIB  # with less room than this, growth is refused
DISK_WARNING_BYTES = 2048 * MIB  # of room above the margin
DISK_RESERVE_BYTES = 64 * MIB  # held in a file, for when somebody else fills the volume

# Backup and verify
MAX_HELD_SNAPSHOTS = 4  # on one node at once
HELD_SNAPSHOT_IDLE_S = 30.0
HOLD_TOKEN_BYTES = 16

# Archives
MAX_ARCHIVES = 16  # that one node keeps its log for, and archivers that wait at it
MAX_KEPT_LOG_BYTES = 1024 * MIB  # on a node, for an archive that is behind
KEPT_LOG_S = 3600.0  # after its archiver was last heard from
MAX_ARCHIVER_BACKLOG_BYTES = 64 * MIB  # in an archiver's memory, while the store is slow or down

# HTTP
MAX_HTTP_CONNECTIONS = 1200  # and as many requests in progress
MAX_HTTP_WATCHERS = 1000
MAX_HTTP_JSON_BYTES = 1 * MIB  # of one value that a node converts to or from JSON
MAX_HTTP_BUFFER_BYTES = 128 * MIB  # all bodies over 64 KiB, in and out
MAX_HTTP_HEAD_BYTES = 16 * KIB  # the request line and the headers
MAX_HTTP_HEADERS = 500
HTTP_HEADERS_S = 10.0  # also how long an idle connection is kept
HTTP_BODY_S = 60.0

# The port of --etcd
MAX_ETCD_CONNECTIONS = 2000
MAX_ETCD_STREAMS = 4096  # calls at once on one gRPC connection
MAX_ETCD_CALLS = 50_000  # on one node, open streams included
MAX_ETCD_RESETS_PER_S = 10_000  # of calls, by one connection
MAX_ETCD_MESSAGE_BYTES = 2 * MIB  # from a client
MAX_ETCD_UPLOAD_BYTES = 8 * MIB  # of one connection's unanswered requests over 64 KiB
MAX_ETCD_BACKLOG_BYTES = 8 * MIB  # of answers that one connection has yet to take
MAX_ETCD_JSON_BYTES = 3 * MIB
MAX_ETCD_JSON_REPLY_BYTES = 32 * MIB  # before it is turned into JSON
MAX_ETCD_JSON_ITEMS = 50_000
MAX_ETCD_DEPTH = 100  # of messages within messages, as protobuf's own parser has it
MAX_ETCD_WRITE_BYTES = 1536 * KIB  # of a Put, or a Txn that may write; as in etcd
MAX_ETCD_REPLY_BYTES = 128 * MIB  # also of the events of one revision
MAX_ETCD_SCANS = 8  # replies to ranges that are being built at once; others wait
MAX_ETCD_STRUCTURE_BYTES = 1 * MIB  # of one stored value that is shown as JSON
MAX_ETCD_WATCHERS = 25_000
ETCD_PROGRESS_S = 5.0  # between a quiet watcher's progress notifications
ETCD_IDLE_S = 300.0  # how long a JSON connection is kept between requests

# The port of --probes
MAX_PROBE_CONNECTIONS = 64
MAX_PROBE_BUFFER_BYTES = 4 * MIB
MAX_SCRAPES_PER_S = 20
MAX_SCRAPE_WAIT_S = 1.0

# Certificates
MAX_REVOKED_BYTES = 1 * MIB  # of revoked.pem
MAX_EXPIRY_WARNINGS = 100  # in a day, about the certificates of clients and peers

"""Every feature: how each interface asks for it, and what it must give."""

from .columns import COLUMNS
from .files import FILES
from .maintenance import MAINTENANCE
from .partitions import PARTITIONS
from .reads import READS
from .versions import VERSIONS
from .writes import WRITES

FEATURES = [*WRITES, *READS, *COLUMNS, *PARTITIONS, *VERSIONS, *MAINTENANCE, *FILES]

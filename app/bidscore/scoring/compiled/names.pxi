# Finds campaigns by the bytes of their names, so that a query's list of them needs no Python objects.

cdef enum:
    MAX_QUICK_NAMES = 128
    MAX_QUICK_LENGTH = 56

cdef struct NameEntry:  # one cache line
    int32_t column
    int32_t length  # 0 for an empty entry
    char name[MAX_QUICK_LENGTH]


cdef inline size_t name_hash(const char *name, Py_ssize_t length) noexcept:
    """FNV-1a."""
    cdef uint64_t hashed = 0xCBF29CE484222325ULL
    for index in range(length):
        hashed = (hashed ^ <unsigned char>name[index]) * 0x100000001B3ULL
    return hashed >> 20


cdef class NameTable:
    """Holds the names that a query can spell as they are. Any other sends the query the long way, through `parse_query`."""

    cdef NameEntry *entries
    cdef size_t mask

    def __cinit__(self, dict columns, int campaigns):
        self.mask = (1 << int(2 * len(columns)).bit_length()) - 1
        self.entries = <NameEntry *>PyMem_Malloc((self.mask + 1) * sizeof(NameEntry))
        if self.entries == NULL:
            raise MemoryError
        memset(self.entries, 0, (self.mask + 1) * sizeof(NameEntry))
        cdef NameEntry *entry
        cdef bytes spelt
        for name, column in columns.items():
            spelt = name.encode()
            if 0 < len(spelt) <= MAX_QUICK_LENGTH and quote(name, safe="") == name and 0 <= column < campaigns:
                entry = self.entry_for(spelt, len(spelt))
                entry.column = column
                entry.length = len(spelt)
                memcpy(entry.name, <const char *>spelt, len(spelt))

    def __dealloc__(self):
        PyMem_Free(self.entries)

    cdef inline NameEntry *entry_for(self, const char *name, Py_ssize_t length) noexcept:
        """The entry that has this name, or the empty one where it would go. At most half of them are in use."""
        cdef size_t place = name_hash(name, length) & self.mask
        while self.entries[place].length and (
            self.entries[place].length != length or memcmp(self.entries[place].name, name, length)
        ):
            place = (place + 1) & self.mask
        return self.entries + place

    cdef int read_list(self, const char *start, const char *end, int32_t *columns) noexcept:
        """Put the distinct columns of a list with commas in `columns`. Returns their number, or 0 if a name is not held."""
        cdef int count = 0
        cdef int index
        cdef bint repeated
        cdef const char *stop
        cdef NameEntry *entry
        while start <= end:
            stop = <const char *>memchr(start, c",", end - start)
            stop = end if stop == NULL else stop
            entry = self.entry_for(start, stop - start)
            if not entry.length or count == MAX_QUICK_NAMES:
                return 0
            repeated = False
            for index in range(count):
                repeated |= columns[index] == entry.column
            columns[count] = entry.column
            count += not repeated
            start = stop + 1
        return count

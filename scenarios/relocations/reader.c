/* Prints the symbol of each relocation in a 64-bit ELF object, as a GPU driver reads them through libelf.
 * Without -DFIXED it has a bad patch: MIPS64's layout of r_info is assumed for every machine. The crash comes later,
 * in code that is correct.
 */
#include "../freestanding.h"

enum { SHT_RELA = 4, SHT_REL = 9, EM_MIPS = 8 };

struct header { char ident[18]; uint16_t machine; uint32_t version; uint64_t entry, segments, sections;
                uint32_t flags; uint16_t sizes[4], section_count; };
struct section { uint32_t name, type; uint64_t flags, address, offset, size; uint32_t link, info;
                 uint64_t alignment, entry_size; };
struct symbol { uint32_t name; uint8_t info, other; uint16_t section; uint64_t value, size; };
struct relocation { uint64_t offset; uint32_t type, symbol; };

static union { struct header header; char bytes[1 << 16]; } object;

static struct section *section(int index) { return (struct section *)(object.bytes + object.header.sections) + index; }

NOINLINE static uint32_t relocation_symbol(const struct relocation *relocation)
{
#ifdef FIXED
    if (object.header.machine != EM_MIPS)
        return relocation->symbol;
#endif
    return relocation->type; /* MIPS64 keeps the symbol in the low word */
}

NOINLINE static const struct symbol *find_symbol(const struct section *table, uint32_t index)
{
    const struct symbol *symbols = (const void *)(object.bytes + table->offset);
    return index < (uint32_t)table->size / sizeof(struct symbol) ? symbols + index : NULL;
}

NOINLINE static const char *symbol_name(const struct section *table, const struct symbol *symbol)
{
    return object.bytes + section(table->link)->offset + symbol->name;
}

NOINLINE static void read_relocations(const struct section *relocations)
{
    const struct section *table = section(relocations->link);
    for (uint32_t offset = 0; offset < relocations->size; offset += relocations->entry_size) {
        uint32_t index = relocation_symbol((const void *)(object.bytes + relocations->offset + offset));
        write_text(1, symbol_name(table, find_symbol(table, index)));
        write_text(1, "\n");
    }
}

int main(int argc, char **argv, char **environment)
{
    long file = system_call(SYS_open, (long)argv[1], 0, 0, 0);
    if (system_call(SYS_read, file, (long)object.bytes, sizeof object, 0) <= 0)
        return 1;
    for (int index = 0; index < object.header.section_count; index++)
        if (section(index)->type == SHT_REL || section(index)->type == SHT_RELA)
            read_relocations(section(index));
    return 0;
}

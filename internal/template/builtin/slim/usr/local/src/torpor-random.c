// An OpenSSL provider whose generator keeps no state, and asks the kernel for every byte. OpenSSL's own
// generators would be copied with a sandbox's memory, and give the same keys in each of its forks.
//
// It is compiled without headers, so the numbers are those of OpenSSL 3's core_dispatch.h.

typedef unsigned long size_t;
long getrandom(void *buffer, size_t size, unsigned flags);
int strcmp(const char *a, const char *b);

struct function { int id; void *address; };
struct algorithm { const char *name, *properties; const struct function *functions; const char *description; };
struct parameter { const char *name; unsigned type; void *value; size_t size, returned; };

enum { QUERY_OPERATION = 1027, OPERATION_RAND = 5, STATE_READY = 1 };
enum { NEWCTX = 1, FREECTX, INSTANTIATE, UNINSTANTIATE, GENERATE, RESEED, ENABLE_LOCKING = 8, GET_CTX_PARAMS = 15 };

static int succeed(void) { return 1; }

static void *new_context(void) {
	static char stateless;
	return &stateless;
}

static int generate(void *context, unsigned char *out, size_t size) {
	// The kernel fails only a large request that a signal interrupts, and max_request keeps them small.
	return getrandom(out, size, 0) == (long)size;
}

static int get_parameters(void *context, struct parameter *wanted) {
	for (; wanted->name; wanted++) {
		unsigned value;
		if (!strcmp(wanted->name, "state")) value = STATE_READY;
		else if (!strcmp(wanted->name, "strength") || !strcmp(wanted->name, "max_request")) value = 256;
		else continue;
		if (wanted->size == sizeof(unsigned)) *(unsigned *)wanted->value = value;
		else if (wanted->size == sizeof(size_t)) *(size_t *)wanted->value = value;
		else return 0;
		wanted->returned = wanted->size;
	}
	return 1;
}

static const struct function generator[] = {
	{NEWCTX, new_context}, {FREECTX, succeed}, {INSTANTIATE, succeed}, {UNINSTANTIATE, succeed}, {GENERATE, generate},
	{RESEED, succeed}, {ENABLE_LOCKING, succeed}, {GET_CTX_PARAMS, get_parameters}, {0, 0},
};
// It takes the name of the generator that OpenSSL asks for by default.
static const struct algorithm algorithms[] = {{"CTR-DRBG", "provider=torpor", generator, 0}, {0, 0, 0, 0}};

static const struct algorithm *query(void *provider, int operation, int *no_cache) {
	*no_cache = 0;
	return operation == OPERATION_RAND ? algorithms : 0;
}

int OSSL_provider_init(void *handle, const struct function *in, const struct function **out, void **provider) {
	static const struct function functions[] = {{QUERY_OPERATION, query}, {0, 0}};
	*out = functions;
	*provider = handle;
	return 1;
}

/*
 * Loading the decompressors is a tenth of a run on one small file. The tools link these in their
 * place, and so load each at its first call. A function that is missing here is linked as usual.
 */
#include "config.h"

#include "common/tool.h"

#include "codec/library.h"

#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
#include <xxhash.h>
#include <zstd.h>
#include <zstd_errors.h>

/* clang-format off */
#define ZSTD_FUNCTIONS(F) \
	F(ZSTD_CCtx_setParameter) F(ZSTD_DCtx_setParameter) F(ZSTD_compress) \
	F(ZSTD_compressBound) F(ZSTD_compressStream2) F(ZSTD_createCCtx) F(ZSTD_createDCtx) \
	F(ZSTD_dParam_getBounds) F(ZSTD_decompress) F(ZSTD_decompressDCtx) \
	F(ZSTD_decompressStream) F(ZSTD_freeCCtx) F(ZSTD_freeDCtx) F(ZSTD_getErrorCode) \
	F(ZSTD_getErrorName) F(ZSTD_isError)
/* clang-format on */
#define ISAL_FUNCTIONS(F) F(crc32_gzip_refl) F(isal_inflate) F(isal_inflate_init)
#define XXHASH_FUNCTIONS(F) F(XXH64)
SETS_LIBRARY(zstd, "libzstd.so.1", ZSTD_FUNCTIONS);
SETS_LIBRARY(isal, "libisal.so.2", ISAL_FUNCTIONS);
SETS_LIBRARY(xxhash, "libxxhash.so.0", XXHASH_FUNCTIONS);

static void load(struct sets_library *library)
{
	struct sets_call call;

	if (!library->loaded && sets_library_load(library, &call))
		sets_tool_die("%s", call.cause);
}

/* NOLINTBEGIN(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name) */
#define DEFER(lib, type, name, parameters, ...)                                                    \
	type name parameters                                                                       \
	{                                                                                          \
		load(&lib.library);                                                                \
		return lib.name(__VA_ARGS__);                                                      \
	}

/* clang-format off */
DEFER(zstd, size_t, ZSTD_CCtx_setParameter, (ZSTD_CCtx *a, ZSTD_cParameter b, int c), a, b, c)
DEFER(zstd, size_t, ZSTD_DCtx_setParameter, (ZSTD_DCtx *a, ZSTD_dParameter b, int c), a, b, c)
DEFER(zstd, size_t, ZSTD_compress, (void *a, size_t b, const void *c, size_t d, int e), a, b, c, d, e)
DEFER(zstd, size_t, ZSTD_compressBound, (size_t a), a)
DEFER(zstd, size_t, ZSTD_compressStream2,
      (ZSTD_CCtx *a, ZSTD_outBuffer *b, ZSTD_inBuffer *c, ZSTD_EndDirective d), a, b, c, d)
DEFER(zstd, ZSTD_CCtx *, ZSTD_createCCtx, (void), )
DEFER(zstd, ZSTD_DCtx *, ZSTD_createDCtx, (void), )
DEFER(zstd, ZSTD_bounds, ZSTD_dParam_getBounds, (ZSTD_dParameter a), a)
DEFER(zstd, size_t, ZSTD_decompress, (void *a, size_t b, const void *c, size_t d), a, b, c, d)
DEFER(zstd, size_t, ZSTD_decompressDCtx,
      (ZSTD_DCtx *a, void *b, size_t c, const void *d, size_t e), a, b, c, d, e)
DEFER(zstd, size_t, ZSTD_decompressStream,
      (ZSTD_DStream *a, ZSTD_outBuffer *b, ZSTD_inBuffer *c), a, b, c)
DEFER(zstd, size_t, ZSTD_freeCCtx, (ZSTD_CCtx *a), a)
DEFER(zstd, size_t, ZSTD_freeDCtx, (ZSTD_DCtx *a), a)
DEFER(zstd, ZSTD_ErrorCode, ZSTD_getErrorCode, (size_t a), a)
DEFER(zstd, const char *, ZSTD_getErrorName, (size_t a), a)
DEFER(zstd, unsigned, ZSTD_isError, (size_t a), a)
DEFER(isal, uint32_t, crc32_gzip_refl, (uint32_t a, const unsigned char *b, uint64_t c), a, b, c)
DEFER(isal, int, isal_inflate, (struct inflate_state *a), a)
DEFER(isal, void, isal_inflate_init, (struct inflate_state *a), a)
DEFER(xxhash, XXH64_hash_t, XXH64, (const void *a, size_t b, XXH64_hash_t c), a, b, c)
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name) */

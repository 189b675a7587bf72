/*
 * A swarm: our part in sharing one version of one file. It outlasts the file's readers, so that its
 * blocks can still be served from the cache.
 */
#ifndef SETS_SHARE_SWARM_H
#define SETS_SHARE_SWARM_H

#include "fetch/reader.h"
#include "share/circle.h"

enum sets_block_state {
	SETS_BLOCK_IDLE,
	SETS_BLOCK_LOCATED, /* its holders are known */
	SETS_BLOCK_COMING,
	SETS_BLOCK_ARRIVED, /* though a full cache may have freed it since */
	SETS_BLOCK_FAILED,  /* at the origin: a reader must find out why for itself */
};

struct sets_block {
	struct sets_mac mac;
	char *holders;	   /* those not yet tried, while it is located or coming from a peer */
	int64_t ask_at;	   /* when it is worth trying to claim again */
	uint32_t revision; /* of the last list of holders */
	uint8_t state;
	bool offered;		   /* the tracker has holders of which we have not heard */
	bool held;		   /* it was fetched by this swarm, and so may be served */
	bool wanted, needed, told; /* it is in that list */
};

/* Numbers of blocks, with room for all. */
struct sets_blocks {
	uint32_t *at, count;
};

struct sets_hot {
	LIST_ENTRY(sets_hot) link;
	struct sets_swarm *swarm;
	struct sets_source *source;
};

struct sets_swarm {
	/* These never change. */
	struct sets_circle *circle;
	struct sets_node *node;
	struct sets_mac key;
	char name[SETS_SHARE_NAME + 1];
	char version[SETS_VERSION_MAX];
	int64_t size, block_size;
	uint32_t block_count;

	/* swarm.c's. */
	char label[2 * SETS_SHARE_NAME];
	TAILQ_ENTRY(sets_swarm) link;
	atomic_uint references;

	/* The node's lock guards the rest. */
	LIST_HEAD(, sets_hot) readers;
	struct sets_body *body; /* while it has readers, or is gathering */
	int64_t patience;	/* how long a peer may take over a block, and a claim lasts */
	struct sets_block *blocks;
	struct sets_blocks wants; /* in random order */
	struct sets_blocks needs; /* that readers are waiting for */
	struct sets_blocks tells; /* held, but the tracker has not been told */
	int64_t epoch, heard;	  /* as in a round */
	bool gathering;
	bool greet;    /* a round is due even with nothing to say */
	bool borrowed; /* some of the body came from peers */
	bool disputed;
};

/* A reference to the swarm that has this public name, or NULL. Hold no node's lock for these. */
struct sets_swarm *sets_swarm_find(const struct sets_circle *circle, const char *name);
void sets_swarm_release(struct sets_swarm *swarm); /* takes NULL */

/* Copy a block for a peer, and return its length; or 0 if it is not to be had. */
size_t sets_swarm_lend(struct sets_swarm *swarm, uint32_t index, void *bytes);

/* Serve no more of what has been fetched so far. */
void sets_swarms_forget(void);

/* The rest need the node's lock. */

struct sets_range sets_swarm_range(const struct sets_swarm *swarm, uint32_t index);

/* Copy a block out of a body, and return its length; or 0 if some of it is missing. */
size_t sets_swarm_read(const struct sets_swarm *swarm, const struct sets_body *body, uint32_t index,
		       void *bytes);

/* Whether its readers must fetch for themselves. It must have a body. */
bool sets_swarm_declines(const struct sets_swarm *swarm);

/* Let go of the body, if nothing needs it. */
void sets_swarm_rest(struct sets_swarm *swarm);

/* gather.c: see to the wants and needs, in the background. It fails if it cannot begin. */
int sets_gather_start(struct sets_swarm *swarm);

#endif

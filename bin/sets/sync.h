/* For `sets run`: waiting for what its command wrote. */
#ifndef SETS_BIN_SYNC_H
#define SETS_BIN_SYNC_H

/* Mark the environment, so that the writes of the processes started from now on are known. */
void sets_sync_begin(void);

/* Wait for those writes, print each that failed, and return 1 if any did. */
int sets_sync_end(void);

#endif

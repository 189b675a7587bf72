/* A weighted average of how long something takes, which ignores spikes. Zero it to begin. Pure. */
#ifndef SETS_BASE_PACE_H
#define SETS_BASE_PACE_H

struct sets_pace {
	double mean;
	unsigned samples;
};

/* A sample counts as at most four times the mean, so one moves it little and a run of them far. */
static inline void sets_pace_add(struct sets_pace *pace, double sample)
{
	if (pace->samples && pace->mean > 0 && sample > 4 * pace->mean)
		sample = 4 * pace->mean;
	pace->samples += pace->samples < 8;
	pace->mean += (sample - pace->mean) / pace->samples;
}

#endif

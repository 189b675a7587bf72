include_HEADERS += libsets/include/sets.h

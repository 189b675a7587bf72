# Each shell's file finds `complete` by a path relative to itself.
dist_pkgdata_SCRIPTS = bin/completions/complete
zshdir = $(datadir)/zsh/site-functions
dist_zsh_DATA = bin/completions/_sets

# bash and fish load a command's completion from the file of its name.
bashdir = $(datadir)/bash-completion/completions
bash_DATA = bin/completions/sets bin/completions/sgrep bin/completions/scat bin/completions/sls
fishdir = $(datadir)/fish/vendor_completions.d
fish_DATA = $(bash_DATA:=.fish)
EXTRA_DIST += bin/completions/bash.bash bin/completions/fish.fish
CLEANFILES += $(bash_DATA) $(fish_DATA)

$(bash_DATA): bin/completions/bash.bash
	$(AM_V_GEN)$(MKDIR_P) bin/completions && cat $(srcdir)/bin/completions/bash.bash >$@
$(fish_DATA): bin/completions/fish.fish
	$(AM_V_GEN)$(MKDIR_P) bin/completions && cat $(srcdir)/bin/completions/fish.fish >$@

# `make`, `make install`, `make installcheck` and `make uninstall` are PGXS's, around `cargo build`.
# The other targets run a script that installs what is missing first; they take PG=15..18 or
# PG_CONFIG, and pass ARGS on.

SCRIPTED = demo test test-core test-guards test-minors test-packages test-undo soak bench deb dist image

ifneq ($(filter $(SCRIPTED),$(MAKECMDGOALS)),)

.PHONY: $(SCRIPTED)
.NOTPARALLEL:
$(SCRIPTED):
	@scripts/$@ $(ARGS)

else

PG_CONFIG ?= pg_config
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
FEATURES ?=

PG_CONFIG_PATH := $(shell command -v '$(PG_CONFIG)')
ifeq ($(PG_CONFIG_PATH),)
$(error $(PG_CONFIG) was not found: install PostgreSQL's server headers, or set PG_CONFIG)
endif
PG_MAJOR := $(shell '$(PG_CONFIG)' --version | sed -E 's/^[^0-9]*([0-9]+).*/\1/')
ifeq ($(filter 15 16 17 18,$(PG_MAJOR)),)
$(error lazy_drop supports PostgreSQL 15 to 18, but $(PG_CONFIG) is version $(PG_MAJOR))
endif

EXTENSION = lazy_drop
DATA = $(wildcard sql/lazy_drop--*.sql)
REGRESS = setup $(filter-out setup lazy_drop--%,$(sort $(basename $(notdir $(wildcard sql/*.sql)))))
ISOLATION = $(sort $(basename $(notdir $(wildcard specs/*.spec))))
ENCODING = UTF8
NO_LOCALE = 1

# One library for each installation and feature set, so that none is installed in another's place.
BUILD_ID := $(shell { '$(PG_CONFIG)' --version --includedir-server; echo '$(FEATURES)'; } | cksum | cut -d' ' -f1)
LIBRARY = $(CARGO_TARGET_DIR)/lib/pg$(PG_MAJOR)-$(BUILD_ID)/lazy_drop.so
EXTRA_CLEAN = $(CARGO_TARGET_DIR)/lib

PGXS := $(shell '$(PG_CONFIG)' --pgxs)
include $(PGXS)

all: $(LIBRARY)

# A build for the tests has debug assertions and overflow checks in our own code.
CHECKS = $(foreach crate,lazy_drop $(notdir $(wildcard crates/*)),$(foreach check,debug-assertions overflow-checks,\
	--config profile.release.package.$(crate).$(check)=true))

# pgrx is rebuilt whenever this path changes, so the real pg_config is preferred to a wrapper.
cargo = PGRX_PG_CONFIG_PATH='$(or $(wildcard $(bindir)/pg_config),$(abspath $(PG_CONFIG_PATH)))' \
	CARGO_TARGET_DIR='$(CARGO_TARGET_DIR)' MAKEFLAGS= \
	$(CARGO) $(1) --release --locked --no-default-features --features 'pg$(PG_MAJOR) $(FEATURES)' \
	$(if $(filter fault_points,$(FEATURES)),$(CHECKS))

$(LIBRARY): Cargo.toml Cargo.lock build.rs $(shell find src crates -name '*.rs' -o -name '*.sql' -o -name Cargo.toml)
	$(call cargo,build)
	mkdir -p '$(@D)'
	cp '$(CARGO_TARGET_DIR)/release/liblazy_drop.so' '$@'

install: install-library
uninstall: uninstall-library

.PHONY: install-library uninstall-library unit-tests
install-library: $(LIBRARY)
	install -D -m 755 '$<' '$(DESTDIR)$(pkglibdir)/lazy_drop.so'

uninstall-library:
	rm -f '$(DESTDIR)$(pkglibdir)/lazy_drop.so'

unit-tests:
	$(call cargo,test) $(CHECKS)
	CARGO_TARGET_DIR='$(CARGO_TARGET_DIR)' MAKEFLAGS= $(CARGO) test --release --locked $(CHECKS) \
		$(addprefix --package=,$(notdir $(wildcard crates/*)))

endif

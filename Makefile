.DEFAULT_GOAL := help
.PHONY: help build dist run console lucky tasks test test-all test-java chaos fuzz bench lint generate verify

# Most tests wait for a server, so more run in parallel than there are cores. Many more would be slower on two cores,
# because each test's callback service polls the servers for as long as the test runs.
TESTFLAGS ?= -p 4 -parallel 4 -timeout 15m
# The packages that take longest come first, so that they do not start last.
PACKAGES ?= ./internal/testkit/systemtest ./upstream ./internal/cli ./internal/testkit/compat ./scheduler/... ./...
# Without atexit_sleep_ms, each test program waits for a second before it exits. The race detector needs cgo.
# Programs that a test builds get the same setting as "make build", so that they find its cache.
RACE_TEST = bin/backstop dev --mysql -- env CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 \
	go test -race -count=1 -exec "env CGO_ENABLED=$$(go env CGO_ENABLED)"
LONG_FILES = $(shell find . -name '*_long_test.go')
# The names of the tests in those files, joined by |.
LONG_TESTS = $(shell sed -n 's/^func \(Test[A-Za-z0-9_]*\).*/\1/p' $(LONG_FILES) | paste -s -d '|' -)
# Those of PACKAGES that have such a file. The others would only be linked.
LONG_PACKAGES = $(filter $(patsubst %/,%,$(dir $(LONG_FILES))),$(subst $(shell go list -m),.,$(shell go list -tags slow $(PACKAGES))))
# This test writes about 15 GB, so it runs alone. Otherwise it can stall the other tests' broker for long enough to
# break it: see "All queues fail with noproc" in docs/servers.md.
DISK_TEST = TestServeHandlesABacklogOfTheLargestMessages
# This test runs the first release, which does not work on PostgreSQL 13.
UPGRADE_TEST = TestARollingUpgrade
MAVEN = mvn --batch-mode --no-transfer-progress --file java
FUZZTIME ?= 20s
CONSOLE_LISTEN ?= 127.0.0.1:8080

# Under root, PostgreSQL runs as another user, who cannot access a clone in /root.
LUCKY_DIR ?= $(if $(filter 0,$(shell id -u)),/var/lib/backstop-lucky,.lucky)

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

RABBITMQ_4 = $(CURDIR)/.tools/rabbitmq-4
MYSQL_8 = $(CURDIR)/.tools/mysql-8
# The oldest version that Backstop supports, where scripts/setup puts it.
POSTGRES_13 = $(if $(filter 0,$(shell id -u)),/opt/backstop,$(CURDIR)/.tools)/postgres-13
# Builds the Java roles of the fault suite and the Java benchmark, and lists their jars without those of Spring Boot 4.
JAVA_BUILD = cd java && mvn -B -q test-compile jar:jar jar:test-jar dependency:build-classpath -Dmdep.outputFile=target/classpath \
	-DexcludeGroupIds=tools.jackson.core -DexcludeArtifactIds=spring-boot-health
CHAOS_FLAGS = $(if $(DB),-db=$(DB)) $(if $(SEED),-seed=$(SEED)) $(if $(DURATION),-duration=$(DURATION)) $(if $(RATE),-rate=$(RATE)) \
	$(if $(CLUSTER),-cluster=$(CLUSTER)) $(if $(ALONE),-alone=$(ALONE)) $(if $(SOAK),-soak=$(SOAK)) \
	$(if $(NO_CALLBACK),-no-callback=$(NO_CALLBACK)) $(if $(NO_INBOX),-no-inbox=$(NO_INBOX)) \
	$(if $(NO_ORDERING),-no-ordering=$(NO_ORDERING)) $(if $(CLIENT),-client=$(CLIENT))

# Tests and examples use private servers, even if the shell sets these variables.
unexport BACKSTOP_AMQP_URL BACKSTOP_DATABASE_URL BACKSTOP_DATABASE_SCHEMA BACKSTOP_MYSQL_DSN

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile

build: ## Build the programs into bin/
	@scripts/setup go
	go build -o bin/ ./cmd/...

dist: ## Build an archive for each of PLATFORMS into dist/
	@scripts/setup go
	@set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*} arch=$${platform#*/}; name="backstop_$(VERSION)_$${os}_$$arch"; \
		rm -rf "dist/$$name"; \
		CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch go build -trimpath -ldflags "-s -w -X main.version=$(VERSION)" -o "dist/$$name/" ./cmd/...; \
		cp -R LICENSE README.md README.zh-CN.md docs "dist/$$name/"; \
		tar -czf "dist/$$name.tar.gz" -C dist "$$name"; \
		rm -rf "dist/$$name"; \
		echo "dist/$$name.tar.gz"; \
	done

run: build ## Send orders, lose some, and see each handled exactly once
	@scripts/setup servers
	go build -o bin/ ./examples/orders
	bin/backstop dev -- bin/orders

console: build ## Run the orders example, and leave it running with the console on CONSOLE_LISTEN
	@scripts/setup servers
	go build -o bin/ ./examples/orders
	PATH="$(CURDIR)/bin:$$PATH" bin/backstop dev -- bin/orders -console "$(CONSOLE_LISTEN)"

lucky: build ## Run the live-event app, with its data in LUCKY_DIR; LUCKYFLAGS=--lan lets phones connect
	@scripts/setup servers
	bin/backstop dev --dir "$(LUCKY_DIR)" -- bin/lucky --sample $(LUCKYFLAGS)

tasks: build ## Run the task gateway with a simulated slow platform
	@scripts/setup servers
	go build -o bin/ ./examples/tasks/platform
	bin/backstop dev -- examples/tasks/run

test: build ## Run the quick tests, with the race detector, on private servers
	@scripts/setup cc servers mariadb
	$(RACE_TEST) $(TESTFLAGS) $(PACKAGES)

test-all: build test-java ## Run the Java tests, the long tests with the race detector, then every test on RabbitMQ 4, MySQL 8 and PostgreSQL 13
	@scripts/setup cc servers pgbouncer mariadb java chromium promtool python rabbitmq-4 mysql-8 postgres-13
	cd examples/python && export PATH="$(CURDIR)/.tools/python/bin:$$PATH" && ruff check && ruff format --check && mypy .
	@echo "running the long tests with the race detector"
	@$(RACE_TEST) -tags slow -run '^($(LONG_TESTS))$$' $(TESTFLAGS) $(LONG_PACKAGES)
	PATH="$(RABBITMQ_4)/bin:$(MYSQL_8)/bin:$(POSTGRES_13)/bin:$$PATH" bin/backstop dev --mysql -- \
		go test -count=1 -tags slow -skip '$(DISK_TEST)|$(UPGRADE_TEST)' $(TESTFLAGS) $(PACKAGES)
	PATH="$(RABBITMQ_4)/bin:$$PATH" bin/backstop dev -- \
		go test -count=1 -tags slow -p 1 -run '$(DISK_TEST)|$(UPGRADE_TEST)' ./internal/testkit/upgrade ./cmd/backstop
	go -C bench test -count=1 ./...

# The two runs use the oldest and the newest Spring Boot that the starter supports. The second run tests the classes of
# the first, because all users get the same jar. To save time, the two runs divide the databases between them.
test-java: build ## Check the Spring Boot starter, and test it on Spring Boot 3.5 and 4, and against Go
	@scripts/setup servers mariadb java rabbitmq-4 mysql-8
	PATH="$(RABBITMQ_4)/bin:$(MYSQL_8)/bin:$$PATH" bin/backstop dev --mysql -- \
		$(MAVEN) -Plint -Dspring-boot.version=3.5.0 clean spotless:check test -Dtest='*Test,*IT,!*PostgreSqlIT'
	bin/backstop dev --mysql -- $(MAVEN) -Dboot4 surefire:test -Dtest='*Test,*PostgreSqlIT,EndpointIT,OrmIT*'
	bin/backstop dev -- go test -count=1 -tags slow,java ./examples/spring

chaos: build ## Run the fault suite; SEED, DURATION, DB and CLIENT choose the run
	@scripts/setup servers $(if $(filter mysql,$(DB)),mariadb) $(filter java,$(CLIENT))
	$(if $(filter java,$(CLIENT)),$(JAVA_BUILD))
	go build -o bin/ ./internal/testkit/chaos
	bin/chaos $(strip $(CHAOS_FLAGS))

fuzz: ## Run each fuzz test for FUZZTIME
	@scripts/setup go
	scripts/fuzz $(FUZZTIME) $(FUZZFLAGS)

bench: $(if $(filter java,$(CLIENT)),build) ## Compare Backstop with an outbox, River and Watermill; BENCHFLAGS=-help lists the options; CLIENT=java measures the starter
	$(if $(filter-out go java,$(CLIENT)),$(error CLIENT is "$(CLIENT)"; give go or java))
	@scripts/setup go servers mariadb $(filter java,$(CLIENT))
ifeq ($(CLIENT),java)
	$(if $(BENCHFLAGS),$(error BENCHFLAGS does not work with CLIENT=java; choose the database with DB))
	$(JAVA_BUILD)
	@set -e; for db in $(or $(DB),postgres mysql); do \
		bin/backstop dev --mysql -- java \
			-cp "java/target/*:$$(cat java/target/classpath)" bench.Main bin/backstop $$db; \
	done
else
	go -C bench build -o ../bin/ .
	bin/bench -out bench/out $(BENCHFLAGS)
endif

lint: ## Run go vet and golangci-lint
	@scripts/setup go
	go vet -tags slow,java ./...
	scripts/tool golangci-lint run ./...
	go -C bench vet ./...
	cd bench && ../scripts/tool golangci-lint run ./...

generate: ## Regenerate the generated code
	@scripts/setup go
	go generate ./...

verify: ## Fail if go.mod is untidy or generated code is stale
	@scripts/setup go
	go mod tidy -diff
	go -C bench mod tidy -diff
	scripts/verify-generated

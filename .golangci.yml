version: "2"

run:
  build-tags: [slow, java]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - intrange
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - usestdlibvars
    - wastedassign

  settings:
    errcheck:
      exclude-functions:
        - (*database/sql.Tx).Rollback
        - (github.com/uptrace/bun.Tx).Rollback
    modernize:
      disable: [stringsbuilder] # our loops join a handful of strings
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: dot-imports
        - name: error-return
        - name: exported
          arguments: [disable-stuttering-check]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: time-equal
        - name: var-naming

    # Imports point one way. Tests are free to build a whole system.
    depguard:
      rules:
        embedded:
          list-mode: lax
          files:
            - ${base-path}/*.go
            - ${base-path}/upstream/**
            - ${base-path}/consumer/**
            - ${base-path}/topology/**
            - ${base-path}/internal/bizdb/**
            - ${base-path}/internal/broker/**
            - ${base-path}/internal/lifecycle/**
            - ${base-path}/internal/settings/**
            - ${base-path}/internal/telemetry/*.go
            - ${base-path}/internal/telemetry/tracing/**
            - ${base-path}/internal/wire/**
            - "!$test"
          deny:
            - pkg: github.com/backstopmq/backstop/upstream
              desc: &embedded a service that only sends or only consumes links nothing else
            - {pkg: github.com/backstopmq/backstop/consumer, desc: *embedded}
            - {pkg: github.com/backstopmq/backstop/callback, desc: *embedded}
            - {pkg: github.com/backstopmq/backstop/msgdb, desc: *embedded}
            - {pkg: github.com/backstopmq/backstop/scheduler, desc: *embedded}
            - {pkg: github.com/backstopmq/backstop/internal/msgdb, desc: *embedded}
            - {pkg: github.com/backstopmq/backstop/internal/cli, desc: *embedded}
            - {pkg: github.com/uptrace/bun, desc: *embedded}
            - {pkg: github.com/jackc/pgx, desc: *embedded}
            - {pkg: github.com/go-sql-driver/mysql, desc: *embedded}
            - {pkg: gorm.io, desc: *embedded}
            - {pkg: github.com/prometheus, desc: *embedded}
            - {pkg: go.opentelemetry.io/otel/sdk, desc: *embedded}
            - {pkg: go.opentelemetry.io/otel/exporters, desc: *embedded}
            - {pkg: github.com/backstopmq/backstop/internal/telemetry/sdk, desc: *embedded}
            - {pkg: go.yaml.in/yaml, desc: *embedded}
            - {pkg: gopkg.in/yaml, desc: *embedded}
        scheduler:
          list-mode: lax
          files: ["${base-path}/scheduler/**", "${base-path}/internal/scheduler/**", "${base-path}/internal/msgdb/*/*.go", "${base-path}/msgdb/**", "!$test"]
          deny:
            - pkg: github.com/backstopmq/backstop$
              desc: &scheduler the scheduler knows nothing of messages
            - {pkg: github.com/backstopmq/backstop/upstream, desc: *scheduler}
            - {pkg: github.com/backstopmq/backstop/consumer, desc: *scheduler}
            - {pkg: github.com/backstopmq/backstop/callback, desc: *scheduler}
            - {pkg: github.com/backstopmq/backstop/topology, desc: *scheduler}
            - {pkg: github.com/backstopmq/backstop/internal/broker, desc: *scheduler}
            - {pkg: github.com/backstopmq/backstop/internal/cases, desc: *scheduler}
            - {pkg: github.com/backstopmq/backstop/internal/msgdb$, desc: *scheduler}
            - {pkg: github.com/backstopmq/backstop/internal/telemetry/tracing, desc: *scheduler}
            - {pkg: github.com/backstopmq/backstop/internal/wire, desc: *scheduler}
            - {pkg: github.com/rabbitmq/amqp091-go, desc: *scheduler}
        pure:
          list-mode: lax
          files: ["${base-path}/internal/cases/**", "${base-path}/internal/wire/*.go", "!$test"]
          deny:
            - pkg: os
              desc: &pure the breaker, the case transitions and the wire format do no I/O
            - {pkg: net, desc: *pure}
            - {pkg: log, desc: *pure}
            - {pkg: database/sql, desc: *pure}
            - {pkg: github.com/uptrace/bun, desc: *pure}
            - {pkg: github.com/backstopmq/backstop/msgdb, desc: *pure}
            - {pkg: github.com/backstopmq/backstop/internal/broker, desc: *pure}
            - {pkg: github.com/backstopmq/backstop/internal/wire/rpc, desc: *pure}
            - {pkg: github.com/backstopmq/backstop/internal/msgdb, desc: *pure}
        outbound:
          list-mode: strict
          files: ["${base-path}/internal/outbound/**", "!$test"]
          allow: [$gostd]
        service:
          list-mode: lax
          files:
            - ${base-path}/callback/**
            - ${base-path}/msgdb/**
            - ${base-path}/scheduler/**
            - ${base-path}/internal/ops/*.go
            - ${base-path}/internal/ops/bulk/**
            - ${base-path}/internal/ops/input/**
            - ${base-path}/internal/ops/reconcile/**
            - ${base-path}/internal/scheduler/**
            - ${base-path}/internal/topology/**
            - ${base-path}/internal/msgdb/**
            - "!$test"
          deny:
            - pkg: github.com/backstopmq/backstop/internal/cli
              desc: &service a program that embeds the callback service links none of the backstop program
            - {pkg: github.com/backstopmq/backstop/internal/ops/api, desc: *service}
            - {pkg: github.com/backstopmq/backstop/internal/ops/console, desc: *service}
            - {pkg: github.com/backstopmq/backstop/internal/ops$, desc: *service}
            - {pkg: github.com/backstopmq/backstop/internal/relay, desc: *service}
            - {pkg: github.com/backstopmq/backstop/internal/telemetry/sdk, desc: *service}
        product:
          list-mode: lax
          files: ["$all", "!$test", "!${base-path}/internal/testkit/**"]
          deny:
            - pkg: github.com/backstopmq/backstop/internal/testkit
              desc: product code does not import test support
        lucky:
          list-mode: lax
          files: ["${base-path}/cmd/lucky/**", "${base-path}/internal/apps/lucky/**", "!$test"]
          allow: [github.com/backstopmq/backstop/internal/apps/lucky, github.com/backstopmq/backstop/internal/msgdb/pgurl]
          deny:
            - pkg: github.com/backstopmq/backstop/internal
              desc: &lucky Lucky uses Backstop through its public API alone
            - {pkg: github.com/rabbitmq/amqp091-go, desc: *lucky}
        lucky-domains:
          list-mode: lax
          files: ["${base-path}/internal/apps/lucky/*/*.go", "!$test"]
          deny:
            - pkg: github.com/backstopmq/backstop/internal/apps/lucky/danmaku
              desc: &domains Lucky's domains do not know each other
            - {pkg: github.com/backstopmq/backstop/internal/apps/lucky/lottery, desc: *domains}
            - {pkg: github.com/backstopmq/backstop/internal/apps/lucky/presence, desc: *domains}
        tasks:
          list-mode: lax
          files: ["${base-path}/internal/apps/tasks/**", "!$test"]
          allow: [github.com/backstopmq/backstop/internal/lifecycle$, github.com/backstopmq/backstop/internal/outbound]
          deny:
            - pkg: github.com/backstopmq/backstop/internal
              desc: &tasks the task gateway sends and consumes through the public API alone
            - {pkg: github.com/rabbitmq/amqp091-go, desc: *tasks}
        examples:
          list-mode: lax
          files: ["${base-path}/examples/**", "!$test"]
          deny:
            - pkg: github.com/backstopmq/backstop/internal
              desc: examples use the public API alone

  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

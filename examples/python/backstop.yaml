outboxes:
  shop: {url_env: SHOP_DATABASE_URL}
topics:
  orders.paid:
    check_after: 2s
    groups:
      - name: billing
        http: {url: "http://127.0.0.1:8081/", secret_env: BILLING_SECRET}

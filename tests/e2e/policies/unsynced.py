from webhookd import Cache

ingresses = Cache("ingresses")

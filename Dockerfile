FROM node:26-slim AS build
WORKDIR /app
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY tsconfig.json ./
COPY src src
RUN npm run build && npm prune --omit=dev --ignore-scripts

FROM node:26-slim
WORKDIR /app
COPY LICENSE package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist

# These win over `listen` and `admin` in a config file. Publish 9464 on loopback only: it asks for no key.
ENV NODE_ENV=production STREAMWARD_LISTEN=0.0.0.0:8080 STREAMWARD_ADMIN=0.0.0.0:9464
EXPOSE 8080 9464

# The image's `node` user, by number so that Kubernetes can verify runAsNonRoot.
USER 1000:1000

# It asks over HTTP, and then over HTTPS in case `tls` is set. The certificate will not name this address.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s \
  CMD ["node", "-e", "const ask = (scheme) => scheme.get({ host: '127.0.0.1', port: process.env.STREAMWARD_LISTEN.split(':').pop() || 8080, path: '/healthz', rejectUnauthorized: false }, (response) => process.exit(response.statusCode === 200 ? 0 : 1)); ask(http).on('error', () => ask(https))"]

# No shell and no npm in between, so SIGTERM (drain) and SIGHUP (reload) reach the gateway.
ENTRYPOINT ["node", "dist/main.js"]

from alembic import context

from liger_perf_bot.store.tables import Job

context.configure(connection=context.config.attributes["connection"], target_metadata=Job.metadata)
with context.begin_transaction():
    context.run_migrations()

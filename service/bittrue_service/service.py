"""What the routes share."""

from starlette.requests import Request

from bittrue.native.isa import current_isa
from bittrue.runtime.pool import WorkerPool
from bittrue_service.metrics import Metrics
from bittrue_service.repository.store import Repository
from bittrue_service.scheduler import Scheduler
from bittrue_service.settings import Settings


class Service:
    """Constructing it checks the settings against the machine, but loads no model."""

    def __init__(self, settings: Settings) -> None:
        current_isa()
        self.settings = settings
        self.pool = WorkerPool(settings.threads)
        self.repository = Repository(settings.models, settings.model_name, self.pool)
        self.scheduler = Scheduler(self.pool, settings)
        self.metrics = Metrics(self.scheduler, self.repository)
        self.draining = False


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service

"""The database that holds a study's searches."""

from collections.abc import Iterator
from contextlib import contextmanager

import optuna
import sqlalchemy

from routelab.errors import InputError, RunError
from routelab.files import replacing
from routelab.study.folder import StudyFolder
from routelab.tracking.location import public_uri, sqlite_uri, without_credentials


class Storage:
    def __init__(self, folder: StudyFolder, url: str | None) -> None:
        optuna.logging.set_verbosity(optuna.logging.CRITICAL)  # its log quotes URLs with their passwords
        path = folder.path / "optuna.db"
        self._url = url or sqlite_uri(path)
        try:
            if url is None and not path.exists():
                with replacing(path) as draft:  # a kill would leave half of the tables
                    optuna.storages.RDBStorage(sqlite_uri(draft)).engine.dispose()
            # A server drops connections that idle during a long trial.
            self.database = optuna.storages.RDBStorage(self._url, {"pool_pre_ping": True})
        except Exception as error:  # each driver raises types of its own
            raise InputError(self._explain(error)) from None

    def study(self, label: str, key: str, pruner: optuna.pruners.BasePruner) -> optuna.Study:
        """Found by its key, so that it outlives a renamed arm. The label is for people."""
        names = [name for name in optuna.get_all_study_names(self.database) if name.endswith(key)]
        return optuna.create_study(
            storage=self.database,
            study_name=names[0] if names else f"{label[:400]} {key}",
            direction="minimize",
            pruner=pruner,
            load_if_exists=True,
        )

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
            raise RunError(f"{self._explain(error)}\nWhen it is back, the same command resumes.") from None

    def _explain(self, error: BaseException) -> str:
        while error.__cause__:
            error = error.__cause__
        where = public_uri(self._url).rpartition("@")[2]
        if isinstance(error, ValueError | sqlalchemy.exc.ArgumentError):  # these quote pieces of the URL
            return f"search.storage {where}: expected a URL such as sqlite:///FILE or postgresql://HOST/NAME"
        return f"search.storage {where}: {' '.join(without_credentials(str(error), self._url).split())[:300]}"
